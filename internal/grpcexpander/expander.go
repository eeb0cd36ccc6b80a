// Package grpcexpander asks a server that speaks Cluster Autoscaler's expander protocol, in either
// of its generations, which node groups to grow.
package grpcexpander

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/grpcexpander/expanderpb"
)

const (
	timeout = 5 * time.Second
	// Servers send the winning options back whole, with their pods.
	maxReplyBytes = 128 << 20
)

// Option is one way to grow.
type Option struct {
	Group string
	Nodes int
	// Pods are those that the new nodes would hold.
	Pods     []*corev1.Pod
	Template *corev1.Node
}

// Client is a connection to an expander server.
type Client struct {
	conn *grpc.ClientConn
}

// New returns a client that connects when it is first used, over TLS, trusting only the
// certificates in the PEM file at certPath.
func New(url, certPath string) (*Client, error) {
	if url == "" || certPath == "" {
		return nil, errors.New("the grpc expander needs --grpc-expander-url and --grpc-expander-cert")
	}
	trust, err := credentials.NewClientTLSFromFile(certPath, "")
	if err != nil {
		return nil, fmt.Errorf("--grpc-expander-cert %s: %w", certPath, err)
	}
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 3 * time.Second
	conn, err := grpc.NewClient(url,
		grpc.WithTransportCredentials(trust),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 2 * timeout}),
	)
	if err != nil {
		return nil, fmt.Errorf("--grpc-expander-url %s: %w", url, err)
	}
	return &Client{conn: conn}, nil
}

// Best returns the groups that the server picks, in its order. No groups and no error means that
// the server wants no scale-up. After an error, which includes a reply of only unknown groups, the
// caller keeps every option.
func (c *Client) Best(ctx context.Context, options []Option) (groupIDs []string, err error) {
	request, err := encode(options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := expanderpb.NewExpanderClient(c.conn).BestOptions(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("the grpc expander: %w", err)
	}
	for _, picked := range reply.GetOptions() {
		id := picked.GetGroupId()
		if !slices.Contains(groupIDs, id) && slices.ContainsFunc(options, func(o Option) bool { return o.Group == id }) {
			groupIDs = append(groupIDs, id)
		}
	}
	if len(groupIDs) == 0 && len(reply.GetOptions()) > 0 {
		return nil, fmt.Errorf("the grpc expander picked only groups that were not offered, such as %.100q", reply.GetOptions()[0].GetGroupId())
	}
	return groupIDs, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

func encode(options []Option) (*expanderpb.BestOptionsRequest, error) {
	templates := map[string][]byte{}
	request := &expanderpb.BestOptionsRequest{Templates: templates, OldTemplates: templates}
	encoded := map[*corev1.Pod][]byte{} // options share most of their pods
	for _, o := range options {
		var err error
		pods := make([][]byte, len(o.Pods))
		for i, pod := range o.Pods {
			if encoded[pod] == nil {
				if encoded[pod], err = pod.Marshal(); err != nil {
					return nil, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
				}
			}
			pods[i] = encoded[pod]
		}
		if o.Template != nil {
			if templates[o.Group], err = o.Template.Marshal(); err != nil {
				return nil, fmt.Errorf("the template of %s: %w", o.Group, err)
			}
		}
		request.Options = append(request.Options, &expanderpb.Option{
			GroupId: o.Group, NodeCount: int32(min(o.Nodes, math.MaxInt32)), Pods: pods, OldPods: pods,
			Debug: fmt.Sprintf("%s +%d for %d pods", o.Group, o.Nodes, len(pods)),
		})
	}
	return request, nil
}
