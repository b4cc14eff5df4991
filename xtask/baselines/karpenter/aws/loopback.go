package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"seaworthy.dev/baselines/karpenter/internal/loopback"
)

// confineToLoopback returns the cluster of KUBECONFIG, once nothing in this process can reach another machine.
func confineToLoopback() (*rest.Config, error) {
	for _, name := range []string{"AWS_REGION", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		if os.Getenv(name) == "" {
			return nil, fmt.Errorf("%s is not set", name)
		}
	}
	config, err := loopback.Cluster()
	if err := errors.Join(err, loopback.Check(os.Getenv("AWS_ENDPOINT_URL"))); err != nil {
		return nil, err
	}

	// The AWS provider makes its own HTTP client, which has no dialer to replace. Go sends every request that is not
	// for loopback to the proxy, and this one refuses them all.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go http.Serve(listener, http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		fmt.Fprintln(os.Stderr, "refused a request for", request.Host)
		reply.WriteHeader(http.StatusForbidden)
	}))
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasSuffix(strings.ToUpper(name), "_PROXY") || strings.HasPrefix(name, "AWS_ENDPOINT_URL_") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	proxy := "http://" + listener.Addr().String()
	for name, value := range map[string]string{
		"HTTP_PROXY":                          proxy,
		"HTTPS_PROXY":                         proxy,
		"AWS_EC2_METADATA_DISABLED":           "true",
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
		"AWS_CONFIG_FILE":                     os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE":         os.DevNull,
	} {
		err = errors.Join(err, os.Setenv(name, value))
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("names are not looked up")
	}}
	return config, err
}
