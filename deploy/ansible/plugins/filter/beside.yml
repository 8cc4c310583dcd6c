DOCUMENTATION:
  name: beside
  short_description: Find a file that an inventory names
  description: The roles of this collection use it.
  options:
    _input:
      description: A path on the control node.
      type: str
      required: true
    folder:
      description: Where a relative path starts, if the file is there.
      type: str
      required: true
