apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiercache
spec:
  replicas: 3
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tiercache}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tiercache}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tiercache}
      containers:
        - name: tiercache
          image: tiercache
          envFrom:
            - secretRef: {name: tiercache}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: redis, containerPort: 6380}
            - {name: admin, containerPort: 9180}
            - {name: gossip, containerPort: 7946}
            - {name: gossip-udp, containerPort: 7946, protocol: UDP}
            - {name: peers, containerPort: 7947}
          # Neither probe fails when Redis or a database does: that is when the copies are needed.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service sends no new connections; needs Kubernetes 1.30
          # No CPU limit: to its peers, a throttled node is a lagging one.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tiercache, readOnly: true}
            - {name: tmp, mountPath: /tmp} # for the keys of a very large warm-up
      volumes:
        - name: tmp
          emptyDir: {}
        - name: config
          configMap: {name: tiercache}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiercache
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tiercache}
