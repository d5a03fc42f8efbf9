"""The agent service's process. `trimtab agent` checks the settings and then becomes this, so that the
libraries for the command line and for rule files do not stay in memory. The argument is a descriptor
from which to read the AgentSpec."""

import logging
import os
import signal
import sys
from pathlib import Path

import msgspec
import zmq

from ...core.errors import UserError
from ...probe import preload
from ..sockets import stop_descriptor
from .agent import AgentSpec
from .loop import run_agent

logging.basicConfig(format="trimtab agent: %(message)s", level=logging.INFO)
with os.fdopen(int(sys.argv[1]), "rb") as file:
    spec = msgspec.msgpack.decode(file.read(), type=AgentSpec)
try:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # or nohup would rule out a reload
    stop = stop_descriptor()
    logging.info("reporting to %s", spec.aggregator)
    run_agent(spec, [stop], preload.listen(Path(spec.runtime, preload.SERVICE_SOCKET)), service=True)
except UserError as error:
    logging.error("%s", error)
    sys.exit(2)
finally:
    zmq.Context.instance().destroy()
