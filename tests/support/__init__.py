"""What the tests and the scripts share: waiting, raw HTTP, real processes and a faulty network."""

from support.api import Api
from support.programs import Programs
from support.proxy import Proxy
from support.waiting import until

__all__ = ["Api", "Programs", "Proxy", "until"]
