module github.com/sandbar-edge/sandbar/sdk/go

go 1.24

require nhooyr.io/websocket v1.8.17
