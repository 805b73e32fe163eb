from .data.samples import Samples as Samples
from .data.sources import open_zarr as open_zarr
from .engine.clusters import local_cluster as local_cluster
from .errors import DistridgeError as DistridgeError
from .numerics.distributions import LogNormal as LogNormal
from .numerics.distributions import LogUniform as LogUniform
from .numerics.distributions import Normal as Normal
from .numerics.distributions import Uniform as Uniform
from .tables.read import read_table as read_table

__version__: str
