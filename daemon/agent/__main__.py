"""The agent service's process. `trimtab agent` checks the settings and then becomes this, so that the
libraries for the command line and for rule files do not stay in memory. The argument is a descriptor
from which to read the AgentSpec."""

import logging
import os
import sys
from pathlib import Path

import msgspec
import zmq

from ...core import paths
from ...core.errors import UserError
from ...probe import preload
from ..service import stop_descriptor
from ..transport import unix
from .loop import run_agent
from .spec import AgentSpec

logging.basicConfig(format="trimtab agent: %(message)s", level=logging.INFO)
with os.fdopen(int(sys.argv[1]), "rb") as file:
    spec = msgspec.msgpack.decode(file.read(), type=AgentSpec)
try:
    stop = stop_descriptor(service=True)
    control = unix.listen(Path(spec.runtime, paths.AGENT_DOOR), public=spec.public)
    probes = preload.listen(address := Path(spec.runtime, preload.SERVICE_SOCKET))
    address.chmod(0o666 if spec.public else 0o600)
    logging.info("reporting to %s", spec.aggregator)
    run_agent(spec, [stop], control, probes)
except UserError as error:
    logging.error("%s", error)
    sys.exit(2)
finally:
    zmq.Context.instance().destroy()
