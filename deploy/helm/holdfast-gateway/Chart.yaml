apiVersion: v2
name: holdfast-gateway
description: The hidden gateway that Holdfast agents reach through edges
version: 0.1.0
kubeVersion: ">=1.27.0-0"
