# For clients.
apiVersion: v1
kind: Service
metadata:
  name: tiercache
spec:
  selector: {app.kubernetes.io/name: tiercache}
  ports:
    - {name: redis, port: 6380, targetPort: redis}
---
# For nodes to find each other. A node joins before it is ready, since it gets
# its Bloom filters from its peers and shares one warm-up with them.
apiVersion: v1
kind: Service
metadata:
  name: tiercache-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tiercache}
  ports:
    - {name: gossip, port: 7946}
    - {name: gossip-udp, port: 7946, protocol: UDP}
    - {name: peers, port: 7947}
    - {name: admin, port: 9180}
