apiVersion: v2
name: holdfast-agent
description: Keeps a cluster connected to its vendor's Holdfast gateway
version: 0.1.0
kubeVersion: ">=1.27.0-0"
