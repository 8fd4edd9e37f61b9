from . import losses, methods
from .deciding.calibration import Calibration, calibrate
from .deciding.review import review
from .demonstration import DemoModel, demo
from .engine.dry_run import DryRunEstimate
from .fitting.fit import fit
from .fitting.result import FitResult
from .options import CalibrateOptions, FitOptions, PlanOptions
from .planning import RunPlan, plan_run
from .recipes.files import list_recipes
from .recipes.loading import load_recipe
from .recipes.schema import Recipe
from .recipes.writing import show_recipe
from .studies.schema import list_studies
from .studies.study import study
from .studies.summary import StudySummary
from .training import train

__all__ = [
    "CalibrateOptions",
    "Calibration",
    "DemoModel",
    "DryRunEstimate",
    "FitOptions",
    "FitResult",
    "PlanOptions",
    "Recipe",
    "RunPlan",
    "StudySummary",
    "calibrate",
    "demo",
    "fit",
    "list_recipes",
    "list_studies",
    "load_recipe",
    "losses",
    "methods",
    "plan_run",
    "review",
    "show_recipe",
    "study",
    "train",
]
