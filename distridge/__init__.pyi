from . import plot as plot
from .campaign.designs import extend as extend
from .campaign.designs import sample as sample
from .campaign.driver import evaluate as evaluate
from .campaign.report import status as status
from .data.samples import Samples as Samples
from .data.sources import open_zarr as open_zarr
from .engine.clusters import local_cluster as local_cluster
from .errors import DistridgeError as DistridgeError
from .estimator import RidgeRegressor as RidgeRegressor
from .fitting import fit as fit
from .numerics.distributions import LogNormal as LogNormal
from .numerics.distributions import LogUniform as LogUniform
from .numerics.distributions import Normal as Normal
from .numerics.distributions import Uniform as Uniform
from .report.page import write_report as write_report
from .results.model import RidgeModel as RidgeModel
from .results.model import RidgeModels as RidgeModels
from .results.report import FitReport as FitReport
from .results.saving import load as load
from .results.subspace import ActiveSubspace as ActiveSubspace
from .simulators.command import Command as Command
from .simulators.umbridge import UMBridge as UMBridge
from .subspaces import active_subspace as active_subspace
from .tables.read import read_table as read_table
from .theory import conditional_average as conditional_average

__version__: str
