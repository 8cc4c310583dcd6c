#!/usr/bin/python
"""Finds a proxy that would take Receptor's link past the tunnel."""

DOCUMENTATION = """
module: receptor_proxy
short_description: Check that Receptor does not dial its peer through an HTTP proxy
description:
  - A proxy looks the peer's name up itself, so no hosts entry can lead the link into the tunnel.
  - Does nothing where Receptor is not running.
options:
  socket: {description: Receptor's control socket., type: path, required: true}
  name: {description: The name that its ws-peer dials., required: true}
  port: {description: The port that it dials., type: int, required: true}
  listen: {description: The site end's own address. It may be the proxy., required: true}
"""

import re
from urllib.request import proxy_bypass_environment

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.meshgate.meshgate.plugins.module_utils.receptor import NOT_RUNNING, process_id


def is_proxied(pid: int, target: str, listen: str) -> bool:
    with open(f"/proc/{pid}/environ", encoding="utf-8", errors="replace") as file:
        environment = dict(entry.partition("=")[::2] for entry in file.read().split("\0"))
    proxy = environment.get("HTTPS_PROXY") or environment.get("https_proxy")
    if not proxy or re.fullmatch(rf"(http://)?(127\.0\.0\.1|localhost|\[::1\]):{listen.rpartition(':')[2]}/?", proxy):
        return False
    exceptions = [entry.strip() for entry in (environment.get("NO_PROXY") or environment.get("no_proxy") or "").split(",")]
    # Unlike Python, Go takes * anywhere in the list, and before a domain.
    return "*" not in exceptions and not proxy_bypass_environment(target, {"no": ",".join(entry.lstrip("*") for entry in exceptions)})


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "socket": {"type": "path", "required": True},
            "name": {"required": True},
            "port": {"type": "int", "required": True},
            "listen": {"required": True},
        },
        supports_check_mode=True,
    )
    path, name = module.params["socket"], module.params["name"]
    try:
        if is_proxied(process_id(path), f"{name}:{module.params['port']}", module.params["listen"]):
            # The proxy's URL may hold a password, so it is not shown.
            module.fail_json(
                msg=f"Receptor dials {name} through its HTTPS_PROXY, which would pass the tunnel by. Give that proxy to the site end, "
                f"as proxy in meshgate_site_flags. Then, between jobs, add {name} to Receptor's NO_PROXY, restart it, and run this again."
            )
    except NOT_RUNNING:
        pass
    except OSError as error:
        module.fail_json(msg=f"Receptor at {path}: {error}")
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
