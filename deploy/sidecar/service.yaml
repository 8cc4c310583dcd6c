# The way in to the sidecar. The hop's own Service cannot serve: the operator resets its type.
apiVersion: v1
kind: Service
metadata:
  name: mesh-meshgate
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: "mesh"  # the name of the AWXMeshIngress
  ports:
    - {name: tls, port: 443, targetPort: meshgate, protocol: TCP}
