from . import structural as structural
from .input_space import InputSpace as InputSpace
from .pattern_set import PatternSet as PatternSet
