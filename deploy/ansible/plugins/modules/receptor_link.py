#!/usr/bin/python
"""Waits for a Receptor node's uploads, and has it dial its peers anew."""

DOCUMENTATION = """
module: receptor_link
short_description: Wait until no job is uploading to a Receptor node, and have it redial
description:
  - Does nothing where Receptor is not running.
options:
  socket: {description: Receptor's control socket., type: path, required: true}
  timeout: {description: Seconds to wait for the uploads to end., type: int, required: true}
  redial:
    description: Then reload Receptor, which drops its links and dials again. Running jobs go on.
    type: bool
    default: false
"""

import json
import socket
import time

from ansible.module_utils.basic import AnsibleModule

# A unit of work is pending until its whole input has arrived.
PENDING = 0


def ask(path, command):
    with socket.socket(socket.AF_UNIX) as conn:
        conn.settimeout(30)
        conn.connect(path)
        with conn.makefile("r", encoding="utf-8") as replies:
            replies.readline()  # The greeting.
            conn.sendall(command.encode() + b"\n")
            reply = replies.readline()
    if not reply.startswith("{"):
        raise ValueError(f"it answered {command!r} with {reply[:200]!r}")
    return json.loads(reply)


def await_uploads(module, path):
    deadline = time.monotonic() + module.params["timeout"]
    while True:
        pending = sorted(unit for unit, status in ask(path, "work list").items() if status["State"] == PENDING)
        if not pending:
            return
        if time.monotonic() >= deadline:
            module.fail_json(msg=f"jobs are still uploading, so the link was left alone: {', '.join(pending)}")
        time.sleep(0.5)


def main():
    module = AnsibleModule(
        argument_spec={
            "socket": {"type": "path", "required": True},
            "timeout": {"type": "int", "required": True},
            "redial": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    path, redial = module.params["socket"], module.params["redial"]
    try:
        # Without a link there is nothing to cut, and Receptor is redialling anyway.
        if not ask(path, "status")["Connections"]:
            module.exit_json(changed=False)
        if not module.check_mode:
            await_uploads(module, path)
            reply = ask(path, "reload") if redial else {"Success": True}
            if not reply["Success"]:
                raise ValueError(f"it did not reload: {reply['Error']}")
    except (FileNotFoundError, ConnectionRefusedError):
        module.exit_json(changed=False)
    except (OSError, ValueError) as error:
        module.fail_json(msg=f"Receptor at {path}: {error}")
    module.exit_json(changed=redial)


if __name__ == "__main__":
    main()
