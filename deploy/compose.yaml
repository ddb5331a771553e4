# Three regions on one machine, to try failover. Needs VERSION, SANDBAR_TOKEN and SANDBAR_CLUSTER_KEY.
x-node: &node
  image: sandbar:${VERSION:?set VERSION to that of the image}
  restart: unless-stopped
  stop_grace_period: 12m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
x-settings: &settings
  SANDBAR_TOKEN: ${SANDBAR_TOKEN:?make one with sandbar keygen}
  SANDBAR_CLUSTER_KEY: ${SANDBAR_CLUSTER_KEY:?make one with sandbar keygen}
  SANDBAR_LISTEN: :7070
  SANDBAR_INSECURE_HTTP: "true" # the ports are published on loopback alone
  SANDBAR_PEER_LISTEN: :7071
  SANDBAR_JOIN: fra-1:7071,iad-1:7071,sin-1:7071

services:
  fra-1:
    <<: *node
    environment: {<<: *settings, SANDBAR_NAME: fra-1, SANDBAR_REGION: fra, SANDBAR_ADVERTISE: "fra-1:7071", SANDBAR_BOOTSTRAP: "true"}
    ports: ["127.0.0.1:7070:7070"]
    volumes: ["fra-1:/var/lib/sandbar/node"]
  iad-1:
    <<: *node
    environment: {<<: *settings, SANDBAR_NAME: iad-1, SANDBAR_REGION: iad, SANDBAR_ADVERTISE: "iad-1:7071"}
    ports: ["127.0.0.1:7071:7070"]
    volumes: ["iad-1:/var/lib/sandbar/node"]
  sin-1:
    <<: *node
    environment: {<<: *settings, SANDBAR_NAME: sin-1, SANDBAR_REGION: sin, SANDBAR_ADVERTISE: "sin-1:7071"}
    ports: ["127.0.0.1:7072:7070"]
    volumes: ["sin-1:/var/lib/sandbar/node"]

volumes: {fra-1: {}, iad-1: {}, sin-1: {}}
