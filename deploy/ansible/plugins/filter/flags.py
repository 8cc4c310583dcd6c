"""Turns a role's flags into the variables that meshgate reads."""

import re

from ansible.errors import AnsibleFilterError


def variables(flags):
    """Turns {"log_level": "debug"} into {"MESHGATE_LOG_LEVEL": "debug"}."""
    result = {}
    for flag, value in flags.items():
        if not re.fullmatch(r"[a-z][a-z_-]*", flag):
            raise AnsibleFilterError(f"{flag!r} is not the name of a flag, such as metrics_listen")
        text = ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
        result["MESHGATE_" + flag.upper().replace("-", "_")] = text
    return result


def environment_file(flags):
    """Writes the flags as a systemd EnvironmentFile."""
    lines = ["# Managed by Ansible.\n"]
    for name, text in sorted(variables(flags).items()):
        escaped = re.sub(r'([\\"$`])', r"\\\1", text)
        lines.append(f'{name}="{escaped}"\n')
    return "".join(lines)


class FilterModule:
    def filters(self):
        return {"variables": variables, "environment_file": environment_file}
