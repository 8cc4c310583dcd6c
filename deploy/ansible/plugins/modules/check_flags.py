#!/usr/bin/python
"""Finds the mistakes in a role's flags that meshgate's own check cannot."""

DOCUMENTATION = """
module: check_flags
short_description: Check that meshgate has these flags, and could listen on these addresses
description:
  - meshgate ignores a variable that it does not know, and its own check binds nothing.
  - A restart that fails for a taken port would cut every link.
options:
  command: {description: The command that takes the flags., choices: [serve, connect], required: true}
  unit: {description: The service that runs it., required: true}
  names: {description: The flags' names., type: list, elements: str, required: true}
  addresses: {description: The TCP addresses that they name., type: list, elements: str, required: true}
"""

import errno
import glob
import os
import re
import socket

from ansible.module_utils.basic import AnsibleModule

LISTENING = "0A"


def ports_of(pid):
    """Returns the TCP ports that a process listens on."""
    # The inode is in the name that the link leads to, as in socket:[1234].
    sockets = {os.path.basename(os.path.realpath(link)) for link in glob.glob(f"/proc/{pid}/fd/*")}
    ports = set()
    for path in glob.glob("/proc/net/tcp*"):
        with open(path, encoding="ascii") as table:
            for fields in map(str.split, table):
                if fields[3] == LISTENING and f"socket:[{fields[9]}]" in sockets:
                    ports.add(int(fields[1].rpartition(":")[2], 16))
    return ports


def try_address(host, port):
    family, kind, _, _, address = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
    with socket.socket(family, kind) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(address)


def main():
    module = AnsibleModule(
        argument_spec={
            "command": {"choices": ["serve", "connect"], "required": True},
            "unit": {"required": True},
            "names": {"type": "list", "elements": "str", "required": True},
            "addresses": {"type": "list", "elements": "str", "required": True},
        },
        supports_check_mode=True,
    )
    command = module.params["command"]
    usage = module.run_command(["/usr/bin/meshgate", command, "--help"], check_rc=True)[1]
    known = re.findall(r"^ +(?:-\w, )?--([a-z-]+)", usage, re.MULTILINE)
    unknown = [name for name in module.params["names"] if name.replace("_", "-") not in known]
    if unknown:
        module.fail_json(msg=f"meshgate {command} has no flag {', '.join(unknown)}; its --help lists them")

    pid = module.run_command(["systemctl", "show", "--value", "--property", "MainPID", module.params["unit"]], check_rc=True)[1].strip()
    # A service that is not running has no link to lose. meshgate's own check judges an address's form.
    addresses = re.findall(r"(?<![^\s,;])(?:([^\s,;]*):)?(\d+)(?![^\s,;])", " ".join(module.params["addresses"])) if pid != "0" else []
    for host, port in addresses:
        try:
            try_address(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or int(port) not in ports_of(pid):
                module.fail_json(msg=f"meshgate could not listen on {host}:{port}, so it was left as it is: {error.strerror}")
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
