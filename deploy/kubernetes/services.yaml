apiVersion: v1
kind: Service
metadata: {name: sandbar}
spec:
  ports: [{name: api, port: 7070}]
---
apiVersion: v1
kind: Service
metadata: {name: sandbar-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a node is ready only once it has found the others
  ports: [{name: peers, port: 7071, protocol: UDP}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sandbar}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: sandbar}}
