#!/usr/bin/python
"""Has a Receptor node dial its peers anew, once that would cut no upload."""

DOCUMENTATION = """
module: receptor_link
short_description: Have a Receptor node redial, once no job is uploading to it or through it
description:
  - Reloads Receptor, which drops its links and dials again. Running jobs go on.
  - A node with more than one link may pass on uploads that it knows nothing of, so its link to the peer must be quiet too.
  - Does nothing where Receptor is not running.
options:
  socket: {description: Receptor's control socket., type: path, required: true}
  port: {description: The port of the peer that uploads come from., type: int, required: true}
  timeout: {description: Seconds to wait for the uploads to end., type: int, required: true}
"""

import os
import re
import time

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.meshgate.meshgate.plugins.module_utils.receptor import NOT_RUNNING, ask, process_id

# A unit of work is pending until its whole input has arrived.
PENDING = 0
# A link is quiet if it brings less than this many bytes a second, for QUIET_SECONDS. That is half of an upload
# at 64 kbit/s. Each node of the mesh adds its routing updates, which come to about half of its allowance.
QUIET_RATE, RATE_PER_NODE, QUIET_SECONDS = 4000, 50, 5
# Receptor goes by its last reading of the hosts file for 5 s.
HOSTS_CACHE_SECONDS = 6


def received(module: AnsibleModule, pid: int) -> int:
    """Counts the bytes that have come on Receptor's links to its peer's port."""
    command = [module.get_bin_path("ss", required=True), "-Htinp", "state", "established", f"dport = :{module.params['port']}"]
    sockets = module.run_command(command, check_rc=True)[1]
    return sum(map(int, re.findall(rf"pid={pid},.*\n.*\bbytes_received:(\d+)", sockets)))


def obstacle(module: AnsibleModule, path: str) -> str:
    """Says what a redial would cut, or returns an empty text."""
    status = ask(path, "status")
    if len(status["Connections"] or []) > 1:
        pid = process_id(path)
        before = received(module, pid)
        time.sleep(QUIET_SECONDS)
        rate = abs(received(module, pid) - before) // QUIET_SECONDS
        if rate > QUIET_RATE + RATE_PER_NODE * len(status["KnownConnectionCosts"]):
            return f"the link brings {rate} bytes a second, which may be an upload to a node behind this one"
    pending = sorted(unit for unit, work in ask(path, "work list").items() if work["State"] == PENDING)
    return f"jobs are still uploading: {', '.join(pending)}" if pending else ""


def outlast_hosts_cache() -> None:
    age = time.time() - os.stat("/etc/hosts").st_mtime
    if 0 <= age < HOSTS_CACHE_SECONDS:
        time.sleep(HOSTS_CACHE_SECONDS - age)


def redial(module: AnsibleModule, path: str) -> None:
    deadline = time.monotonic() + module.params["timeout"]
    busy = obstacle(module, path)
    while busy:
        if time.monotonic() >= deadline:
            module.fail_json(msg=f"The link was left alone, as {busy}")
        time.sleep(0.5)
        busy = obstacle(module, path)
    reply = ask(path, "reload")
    if not reply["Success"]:
        raise ValueError(f"it did not reload: {reply['Error']}")


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "socket": {"type": "path", "required": True},
            "port": {"type": "int", "required": True},
            "timeout": {"type": "int", "required": True},
        },
        supports_check_mode=True,
    )
    path = module.params["socket"]
    outlast_hosts_cache()
    try:
        # Without a link there is nothing to cut, and Receptor is redialling anyway.
        if not ask(path, "status")["Connections"]:
            module.exit_json(changed=False)
        if not module.check_mode:
            redial(module, path)
    except NOT_RUNNING:
        module.exit_json(changed=False)
    except (OSError, ValueError) as error:
        module.fail_json(msg=f"Receptor at {path}: {error}")
    module.exit_json(changed=True)


if __name__ == "__main__":
    main()
