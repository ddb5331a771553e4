# Needs a secret named sandbar, with the keys token and cluster-key. An overlay sets the image and more settings.
resources: [services.yaml, statefulset.yaml]
labels:
  - {pairs: {app.kubernetes.io/name: sandbar}, includeSelectors: true}
configMapGenerator:
  - name: sandbar
    literals:
      - SANDBAR_REGION=local
      - SANDBAR_LISTEN=:7070
      - SANDBAR_INSECURE_HTTP=true # an ingress has the TLS
      - SANDBAR_PEER_LISTEN=:7071
      - SANDBAR_JOIN=sandbar-peers:7071
      - SANDBAR_SHUTDOWN_DELAY=10s
      - SANDBAR_TOKEN_FILE=/etc/sandbar/token
      - SANDBAR_CLUSTER_KEY_FILE=/etc/sandbar/cluster-key
