apiVersion: v2
name: seedlet
description: Keeps work running on a changing fleet of Kubernetes clusters
version: 0.1.0
appVersion: 0.1.0
