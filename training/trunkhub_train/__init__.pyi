from . import losses, methods
from .demonstration import DemoModel, demo
from .engine.dry_run import Estimate
from .recipes.files import list_recipes
from .recipes.loading import load_recipe
from .recipes.schema import Recipe
from .recipes.writing import show_recipe
from .studies.running import study
from .studies.schema import list_studies
from .studies.summary import StudySummary
from .training import train

__all__ = [
    "DemoModel",
    "Estimate",
    "Recipe",
    "StudySummary",
    "demo",
    "list_recipes",
    "list_studies",
    "load_recipe",
    "losses",
    "methods",
    "show_recipe",
    "study",
    "train",
]
