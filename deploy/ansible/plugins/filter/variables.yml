DOCUMENTATION:
  name: variables
  short_description: Turn flags into the variables that meshgate reads
  description: The roles of this collection use it.
  options:
    _input:
      description: Flags by name.
      type: dict
      required: true
