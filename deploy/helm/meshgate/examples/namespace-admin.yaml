# For someone who has only the built-in `admin` role in the namespace, and so cannot grant more than it has.
# Routes then come from Ingresses of class meshgate and from config.routes. meshgate does not see the objects
# of an omitted group, nor their allow lists. Take out each group that `kubectl auth can-i list` shows you have.
rbac:
  omitGroups:
    - awx.ansible.com
    - automationcontroller.ansible.com
    - traefik.io
    - traefik.containo.us
    - route.openshift.io

# `admin` may not write the status of an Ingress.
kubernetes:
  publishService: false
