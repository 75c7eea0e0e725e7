from ..families import Families

FAMILIES = Families("triton")
