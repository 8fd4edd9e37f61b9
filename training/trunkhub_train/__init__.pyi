from . import losses, methods
from .demonstration import DemoModel, demo
from .engine.dry_run import Estimate
from .recipes.files import list_recipes
from .recipes.loading import load_recipe
from .recipes.schema import Recipe
from .recipes.writing import show_recipe
from .training import train

__all__ = [
    "DemoModel",
    "Estimate",
    "Recipe",
    "demo",
    "list_recipes",
    "load_recipe",
    "losses",
    "methods",
    "show_recipe",
    "train",
]
