# One instance, with no replica and no backups. For a managed database, drop this file from
# kustomization.yaml and change `url` in gateway.toml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: { app.kubernetes.io/name: crabtalk-postgres }
  template:
    metadata:
      labels: { app.kubernetes.io/name: crabtalk-postgres }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The image's `postgres` user.
        runAsUser: 70
        runAsGroup: 70
        fsGroup: 70
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          image: postgres:17-alpine
          env:
            - { name: POSTGRES_USER, value: crabtalk }
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: { name: crabtalk, key: POSTGRES_PASSWORD }
            # Below the volume's root, which is not ours and may hold lost+found.
            - { name: PGDATA, value: /var/lib/postgresql/data/crabtalk }
          ports:
            - { name: postgres, containerPort: 5432 }
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, crabtalk]
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: { app.kubernetes.io/name: crabtalk-postgres }
  ports:
    - { name: postgres, port: 5432 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: crabtalk-postgres
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: crabtalk-postgres }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: crabtalk }
      ports:
        - port: 5432
