apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sandbar}
spec:
  replicas: 3
  serviceName: sandbar-peers
  podManagementPolicy: Parallel # none is ready without a quorum
  minReadySeconds: 30 # for its copies to catch up before the next one stops
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 720
      securityContext: {runAsNonRoot: true, fsGroup: 7070, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app.kubernetes.io/name: sandbar}}}
      containers:
        - name: sandbar
          image: sandbar
          command: [/bin/sh, -c, '[ "$SANDBAR_NAME" != sandbar-0 ] || export SANDBAR_BOOTSTRAP=true; exec sandbar node']
          envFrom: [{configMapRef: {name: sandbar}}]
          env:
            - {name: SANDBAR_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SANDBAR_ADVERTISE, value: "$(SANDBAR_NAME).sandbar-peers:7071"}
          ports: [{name: api, containerPort: 7070}, {name: peers, containerPort: 7071, protocol: UDP}]
          readinessProbe: {httpGet: {path: /readyz, port: api}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: api}, failureThreshold: 30}
          resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/sandbar/node}
            - {name: keys, mountPath: /etc/sandbar, readOnly: true}
      volumes: [{name: keys, secret: {secretName: sandbar}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
