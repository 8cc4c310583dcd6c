# A hop with the names, mounts and start-up that the AWX operator gives it. $HOST and $ADDRESS are filled in.
apiVersion: v1
kind: ConfigMap
metadata: {name: mesh-receptor-config}
data:
  receptor_conf: |
    - node: {id: mesh}
    - control-service: {service: control}
    - tls-server: {name: server, cert: /etc/receptor/tls/receptor.crt, key: /etc/receptor/tls/receptor.key,
        clientcas: /etc/receptor/tls/ca/mesh-CA.crt, requireclientcert: true, mintls13: false}
    - ws-listener: {port: 27199, tls: server}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: mesh}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mesh}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mesh}
    spec:
      serviceAccount: mesh
      containers:
        - name: mesh-mesh-ingress
          image: registry.example.com/hop:1
          args:
            - /bin/sh
            - -ec
            - |
              if [ -e /bin/stand-in ]; then STAND_IN_HOSTS="mesh $HOST $ADDRESS" exec stand-in -test.run=TestStandInHop; fi
              cd /etc/receptor/tls
              receptor --cert-makereq bits=2048 commonname=mesh nodeid=mesh dnsname=mesh dnsname=$HOST ipaddress=$ADDRESS \
                outreq=receptor.req outkey=receptor.key
              receptor --cert-signreq req=receptor.req cacert=ca/mesh-CA.crt cakey=ca/mesh-CA.key outcert=receptor.crt verify=yes
              exec receptor --config /etc/receptor/receptor.conf
          volumeMounts:
            - {name: mesh-receptor-config, mountPath: /etc/receptor/receptor.conf, subPath: receptor.conf}
            - {name: mesh-receptor-ca, mountPath: /etc/receptor/tls/ca/mesh-CA.crt, subPath: tls.crt, readOnly: true}
            - {name: mesh-receptor-ca, mountPath: /etc/receptor/tls/ca/mesh-CA.key, subPath: tls.key, readOnly: true}
            - {name: mesh-receptor-tls, mountPath: /etc/receptor/tls/}
      volumes:
        - name: mesh-receptor-tls
        - name: mesh-receptor-ca
          secret: {secretName: awx-receptor-ca}
        - name: mesh-receptor-config
          configMap:
            name: mesh-receptor-config
            items: [{key: receptor_conf, path: receptor.conf}]
