"""Finds the files that an inventory names."""

import os


def beside(path, folder):
    """Starts a relative path in the folder, if the file is there. Otherwise Ansible searches as usual.

    Ansible looks beside the playbook, and the collection's own playbook is inside the collection.
    """
    candidate = os.path.join(folder or "", path)
    return os.path.abspath(candidate) if os.path.exists(candidate) else path


class FilterModule:
    def filters(self):
        return {"beside": beside}
