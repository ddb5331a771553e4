"""The synchronous client of Sandbar. `sandbar.aio` has the asynchronous one."""

from ._generated.client import Sandbar as Sandbar
from ._generated.client import get_sandbox as get_sandbox
from ._generated.client import temporary_sandbox as temporary_sandbox
from ._generated.files import Files as Files
from ._generated.files import Watcher as Watcher
from ._generated.process import Process as Process
from ._generated.sandbox import Sandbox as Sandbox
from ._generated.terminal import Terminal as Terminal
from ._generated.wire import *
from ._output import Output as Output
from .errors import *
