"""Reaches a box by entering its namespaces."""

DOCUMENTATION = """
name: box
short_description: Enter a test's box
description: Runs commands with nsenter.
extends_documentation_fragment: [connection_pipelining]
options:
  init: {description: The box's first process., vars: [{name: box_init}]}
"""

import shutil
import subprocess

from ansible.plugins.connection import ConnectionBase


class Connection(ConnectionBase):
    transport = "box"
    has_pipelining = True

    def _connect(self):
        return self

    def close(self):
        pass

    def exec_command(self, cmd, in_data=None, sudoable=True):
        enter = ["nsenter", "--target", str(self.get_option("init")), "--mount", "--net", "--uts", "--ipc", "--pid", "--cgroup", "--root", "--wd"]
        done = subprocess.run(enter + ["env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "sh", "-c", cmd], input=in_data or b"", capture_output=True)
        return done.returncode, done.stdout, done.stderr

    def put_file(self, in_path, out_path):
        shutil.copyfile(in_path, f"/proc/{self.get_option('init')}/root{out_path}")

    def fetch_file(self, in_path, out_path):
        shutil.copyfile(f"/proc/{self.get_option('init')}/root{in_path}", out_path)
