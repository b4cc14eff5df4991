// Package loopback sets Karpenter up so that it serves nothing, and works only on a cluster of this machine.
package loopback

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster returns the cluster of KUBECONFIG, if that is on loopback.
func Cluster() (*rest.Config, error) {
	path := os.Getenv("KUBECONFIG")
	if path == "" {
		return nil, errors.New("KUBECONFIG is not set")
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return nil, err
	}
	return config, Check(config.Host)
}

// Check returns an error unless the host of the URL is a loopback address.
func Check(address string) error {
	parsed, err := url.Parse(address)
	if err != nil {
		return err
	}
	if host, err := netip.ParseAddr(parsed.Hostname()); err != nil || !host.IsLoopback() {
		return fmt.Errorf("%s is not a loopback address", address)
	}
	return nil
}
