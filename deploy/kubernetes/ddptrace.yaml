# One collector, reading the volume that the training pods write their logs to. Set the image and that claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ddptrace-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ddptrace
spec:
  replicas: 1
  # Two collectors cannot share one state.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: ddptrace
  template:
    metadata:
      labels:
        app: ddptrace
    spec:
      automountServiceAccountToken: false
      # A Service called ddptrace would otherwise set DDPTRACE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 9642
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ddptrace
          image: ddptrace:latest
          imagePullPolicy: IfNotPresent
          args: [serve, /logs, --store=/store, --listen=0.0.0.0:9642]
          ports:
            - name: metrics
              containerPort: 9642
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: logs, mountPath: /logs, readOnly: true}
            - {name: store, mountPath: /store}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: logs
          persistentVolumeClaim: {claimName: training-logs, readOnly: true}
        - name: store
          persistentVolumeClaim: {claimName: ddptrace-store}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: ddptrace
  labels:
    app: ddptrace
spec:
  selector:
    app: ddptrace
  ports:
    - {name: metrics, port: 9642, targetPort: metrics}
