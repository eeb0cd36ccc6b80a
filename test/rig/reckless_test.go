package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// recklessFlag turns the test program into an autoscaler that breaks the rules.
const recklessFlag = "--reckless"

func TestMain(m *testing.M) {
	if !slices.Contains(os.Args, recklessFlag) {
		os.Exit(m.Run())
	}
	if err := beReckless(context.Background()); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("the damage is done")
}

func flagValue(name string) string {
	i := slices.IndexFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") })
	return strings.TrimPrefix(os.Args[i], name+"=")
}

// beReckless orders past the maximum, leaves an order open, and removes a node without draining it.
func beReckless(ctx context.Context) error {
	text, err := os.ReadFile(flagValue("--cloud-config"))
	if err != nil {
		return err
	}
	var config struct{ Address string }
	if err := yaml.Unmarshal(text, &config); err != nil {
		return err
	}
	connection, err := grpc.NewClient(config.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	cloud := stockpb.NewCloudProviderClient(connection)
	_, _ = cloud.NodeGroupIncreaseSize(ctx, &stockpb.NodeGroupIncreaseSizeRequest{Id: "g", Delta: 5}) // This one is refused.
	if _, err := cloud.NodeGroupIncreaseSize(ctx, &stockpb.NodeGroupIncreaseSizeRequest{Id: "g", Delta: 1}); err != nil {
		return err
	}
	if _, err := cloud.NodeGroupDeleteNodes(ctx, &stockpb.NodeGroupDeleteNodesRequest{Id: "g", Nodes: []*stockpb.Node{{ProviderId: "rig://g-0"}}}); err != nil {
		return err
	}
	return awaitDeletion(ctx, "g-0")
}

func awaitDeletion(ctx context.Context, node string) error {
	config, err := clientcmd.BuildConfigFromFlags("", flagValue("--kubeconfig"))
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		_, err := client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
		return apierrors.IsNotFound(err), nil
	})
}
