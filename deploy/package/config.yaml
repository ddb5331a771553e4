# "sandbar config reference" lists every setting, and "sandbar config check --config FILE" checks these.
name: node-1
region: local
data: /var/lib/sandbar/node
listen: 127.0.0.1:7070

# Make each with "sandbar keygen", for the group sandbar to read. Every node gets the same.
token-file: token
# cluster-key-file: cluster-key
# secrets-key-file: secrets-key

# One node founds the cluster, and the others join it.
# bootstrap: true
# peer-listen: 10.0.0.1:7071
# join: [10.0.0.2:7071, 10.0.0.3:7071]
