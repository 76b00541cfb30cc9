apiVersion: apps/v1
kind: Deployment
metadata:
  name: crabtalk
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: crabtalk }
  template:
    metadata:
      labels: { app.kubernetes.io/name: crabtalk }
    spec:
      automountServiceAccountToken: false
      # They would add variables that start with CRABTALK_ and POSTGRES_.
      enableServiceLinks: false
      # Longer than preStop, shutdown_timeout and the last write of usage together.
      terminationGracePeriodSeconds: 55
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: crabtalk }
      containers:
        - name: gateway
          image: crabtalk
          args: [serve, --config, /etc/crabtalk/gateway.toml, --bind, "0.0.0.0:8080"]
          envFrom:
            - secretRef: { name: crabtalk }
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            initialDelaySeconds: 15
            timeoutSeconds: 5
          lifecycle:
            # The port closes at SIGTERM, so the Service must have dropped this pod by then.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/crabtalk, readOnly: true }
            - { name: home, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: crabtalk }
        - name: home
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: crabtalk
spec:
  selector: { app.kubernetes.io/name: crabtalk }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: crabtalk
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: crabtalk }
