apiVersion: 1
providers:
  - name: fairco
    type: file
    options:
      path: /etc/grafana/dashboards
