from .grids import heatmap as heatmap
from .portraits import basins as basins
from .portraits import trajectories as trajectories
from .portraits import vector_field as vector_field
from .series import fitted as fitted
from .series import regret as regret
from .series import strategies as strategies
