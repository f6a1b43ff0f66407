apiVersion: v2
name: baton
description: Serves a large language model with prefill and decode on separate workers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [llm, inference, openai]
