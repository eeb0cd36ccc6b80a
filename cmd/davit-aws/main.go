// Command davit-aws is davit with the AWS provider and cloud controller manager.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/cloudcontroller"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws"
	"github.com/davit/davit/provider/aws/cloud"
)

func main() {
	definition := aws.Provider
	definition.Commands = append(definition.Commands, cloudController())
	davit.Main(definition)
}

func cloudController() provider.Command {
	const tagger = "tagging-controller"
	var (
		tags cloud.Tagging
		made *cloud.Cloud
	)
	return cloudcontroller.Command(cloudcontroller.Cloud{
		Name:  "aws",
		Flags: tags.AddFlags,
		New: func(ctx context.Context, config cloudcontroller.Config) (_ cloudprovider.Interface, err error) {
			if err := tags.Check(config.Enabled(tagger)); err != nil {
				return nil, err
			}
			made, err = cloud.New(ctx, cloud.Config{Path: config.CloudConfig, Log: config.Log, DryRun: config.DryRun, MayWrite: config.MayWrite})
			return made, err
		},
		Controllers: []cloudcontroller.Controller{{
			Name: tagger, Alias: "tagging", OptIn: true,
			Start: func(ctx context.Context, kube kubernetes.Interface, factory informers.SharedInformerFactory) error {
				return made.StartTagging(ctx, tags, kube, factory)
			},
			Preview: func(kube kubernetes.Interface, _ informers.SharedInformerFactory) func(context.Context, *corev1.Node) error {
				return func(ctx context.Context, node *corev1.Node) error { return made.TagNode(ctx, tags, kube, node) }
			},
		}},
	})
}
