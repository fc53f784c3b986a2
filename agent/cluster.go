package main

import (
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// inCluster returns a client that knows only the core types. client-go's typed
// clients register every API group, which would double the agent's memory.
func inCluster() (*rest.RESTClient, *runtime.Scheme, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, nil, err
	}
	return newClient(config)
}

func newClient(config *rest.Config) (*rest.RESTClient, *runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	if err := core.AddToScheme(scheme); err != nil {
		return nil, nil, err
	}
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/api", &core.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.Timeout, config.QPS, config.Burst = name+"/"+version, 10*time.Second, 5, 20
	client, err := rest.RESTClientFor(config)
	return client, scheme, err
}
