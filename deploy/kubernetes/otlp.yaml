# One collector that receives logs over OTLP. It has no access to the API server or to any node. Set the image, and
# make its token first:
#   kubectl create secret generic ddptrace-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ddptrace-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 30Gi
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
        # Otherwise each start would open the spool to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ddptrace
          image: ddptrace:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --otlp=0.0.0.0:4318, --otlp-token-file=/secret/token, --store=/store, --listen=0.0.0.0:9642]
          ports:
            - name: metrics
              containerPort: 9642
            - name: otlp
              containerPort: 4318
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
            - {name: token, mountPath: /secret, readOnly: true}
            - {name: store, mountPath: /store}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: ddptrace-token, defaultMode: 0440}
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
    - {name: otlp, port: 4318, targetPort: otlp}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ddptrace
spec:
  podSelector:
    matchLabels:
      app: ddptrace
  # It opens no connection itself.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: otlp}, {port: metrics}]
