DOCUMENTATION:
  name: environment_file
  short_description: Write flags as a systemd EnvironmentFile
  description: The roles of this collection use it.
  options:
    _input:
      description: Flags by name.
      type: dict
      required: true
