# Changes nothing outside the temporary folder, so it runs in check mode too.
- name: Inspect the host and the package
  check_mode: false
  vars:
    _meshgate_is_url: "{{ meshgate_package is match('(https?|file)://') }}"
  block:
    - name: Check the package's variables
      ansible.builtin.assert:
        quiet: true
        that:
          - meshgate_package is search('[.](deb|rpm)($|[?])')
          - meshgate_checksum is match('sha256:.') or not (meshgate_checksum or _meshgate_is_url)
        fail_msg: >-
          meshgate_package must be a .deb or .rpm, as a path on the control node or a URL.
          A URL needs meshgate_checksum, as sha256:HEX or sha256:URL.

    - name: Make a temporary folder
      ansible.builtin.tempfile: {state: directory, prefix: meshgate.}
      register: _meshgate_temp
      changed_when: false

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ meshgate_package | meshgate.meshgate.beside(inventory_dir | default('')) }}"
        dest: "{{ _meshgate_temp.path }}/{{ meshgate_package | basename }}"
        mode: "0600"
      diff: false
      changed_when: false
      when: not _meshgate_is_url

    - name: Fetch the package and verify its checksum
      ansible.builtin.get_url:
        url: "{{ meshgate_package if _meshgate_is_url else 'file://' ~ _meshgate_temp.path ~ '/' ~ meshgate_package | basename }}"
        dest: "{{ _meshgate_temp.path }}/{{ meshgate_package | urlsplit('path') | basename }}"
        checksum: "{{ meshgate_checksum }}"
        mode: "0600"
      changed_when: false
      when: meshgate_checksum | length > 0

    - name: Read the versions and the service's state
      ansible.builtin.shell: |
        set -eu
        case $FILE in
        *.deb)
          name=$(dpkg-deb --field "$FILE" Package)
          wanted=$(dpkg-deb --field "$FILE" Version)
          installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Version}' meshgate 2>/dev/null | sed -n 's/^installed //p') ;;
        *)
          name=$(rpm --query --package --queryformat '%{NAME}' "$FILE")
          wanted=$(rpm --query --package --queryformat '%{VERSION}-%{RELEASE}' "$FILE")
          installed=$(rpm --query --queryformat '%{VERSION}-%{RELEASE}' meshgate) || installed= ;;
        esac
        [ "$name" = meshgate ] || { echo "meshgate_package holds $name, not meshgate" >&2; exit 1; }
        pid=$(systemctl show --value --property MainPID "$UNIT")
        running=true stale=false controlled=false flagged=false
        [ "$pid" != 0 ] || running=false
        [ "$wanted" = "$installed" ] && [ "/proc/$pid/exe" -ef /usr/bin/meshgate ] || stale=$running
        [ ! -S "/run/$UNIT/control.sock" ] || controlled=true
        ! grep -qs '^[^#]' "/etc/default/$UNIT" || flagged=true
        printf '{"file": "%s", "wanted": "%s", "installed": "%s", "running": %s, "stale": %s, "controlled": %s, "flagged": %s}' \
          "$FILE" "$wanted" "$installed" $running $stale $controlled $flagged
      environment:
        FILE: "{{ _meshgate_temp.path }}/{{ meshgate_package | urlsplit('path') | basename }}"
        UNIT: "{{ _meshgate_unit }}"
      register: _meshgate_inspection
      changed_when: false

- name: Keep what was found
  ansible.builtin.set_fact:
    _meshgate: "{{ found }}"
    # In check mode, the binary that would judge the settings may not be there yet.
    _meshgate_usable: "{{ not ansible_check_mode or found.wanted == found.installed }}"
  vars:
    found: "{{ _meshgate_inspection.stdout | from_json }}"
