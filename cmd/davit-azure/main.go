// Command davit-azure is davit with Azure's scale sets and cloud controller manager.
package main

import (
	"context"

	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/cloudcontroller"
	"github.com/davit/davit/provider/azure"
	"github.com/davit/davit/provider/azure/manager"
)

func main() {
	var source manager.Source
	definition := azure.Provider
	definition.Commands = append(definition.Commands, cloudcontroller.Command(cloudcontroller.Cloud{
		Name:      definition.Name,
		PodRanges: true,
		Flags:     source.AddFlags,
		New: func(ctx context.Context, config cloudcontroller.Config) (cloudprovider.Interface, error) {
			return source.New(ctx, manager.Options(config))
		},
	}))
	davit.Main(definition)
}
