// Command davit-aws is davit with the AWS provider and cloud controller manager.
package main

import (
	"context"
	"log/slog"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/cloudcontroller"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws"
	"github.com/davit/davit/provider/aws/cloud"
	"github.com/davit/davit/provider/aws/tagging"
)

func main() {
	definition := aws.Provider
	definition.Commands = append(definition.Commands, cloudController())
	davit.Main(definition)
}

func cloudController() provider.Command {
	const tagger = "tagging-controller"
	var (
		tags tagging.Options
		made *cloud.Cloud
		log  *slog.Logger
	)
	return cloudcontroller.Command(cloudcontroller.Cloud{
		Name:  "aws",
		Flags: tags.AddFlags,
		New: func(ctx context.Context, config cloudcontroller.Config) (_ cloudprovider.Interface, err error) {
			if err := tags.Check(config.Enabled(tagger)); err != nil {
				return nil, err
			}
			log = config.Log
			made, err = cloud.New(ctx, config.CloudConfig, log)
			return made, err
		},
		Controllers: []cloudcontroller.Controller{{
			Name: tagger, Alias: "tagging", OptIn: true,
			Start: func(ctx context.Context, kube kubernetes.Interface, factory informers.SharedInformerFactory) error {
				return tags.Start(ctx, made.EC2(), kube, factory, log)
			},
		}},
	})
}
