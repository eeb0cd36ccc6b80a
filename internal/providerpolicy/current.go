package providerpolicy

// Current is the policy of this release. After a change, update the docs with
// "go test ./internal/providerpolicy -update".
var Current = Policy{
	Requests: []Request{
		{Due: "v0.1", Work: []string{"Pass the conformance suite", "Name approvers and reviewers in an OWNERS file"}},
	},
	Providers: []Provider{
		{
			Name: "externalgrpc", Program: "davit", Answered: "v0.1",
			Abilities: []Ability{GroupReader, Watcher, NodeResolver, Labeller, RemovalProcessor},
		},
		{
			Name: "simulated", Program: "davit", Answered: "v0.1",
			Abilities: []Ability{GroupReader, Watcher},
		},
		{
			Name: "clusterapi", Program: "davit", Answered: "v0.1",
			SDK:       []string{"sigs.k8s.io/cluster-api"},
			Abilities: []Ability{GroupReader, Watcher, NodeResolver, Labeller},
		},
		{
			Name: "aws", Program: "davit-aws", Answered: "v0.1",
			SDK:       []string{"github.com/aws/"},
			Abilities: []Ability{GroupReader, IDMapper, Labeller, TemplateProcessor},
		},
		{
			Name: "azure", Program: "davit-azure", Answered: "v0.1",
			SDK:       []string{"github.com/Azure/azure-sdk-for-go", "github.com/AzureAD/"},
			Abilities: []Ability{GroupReader, IDMapper, Labeller, RemovalProcessor},
		},
		{
			Name: "gce", Program: "davit-gce", Answered: "v0.1",
			SDK:       []string{"cloud.google.com/", "google.golang.org/api"},
			Abilities: []Ability{GroupReader, Labeller},
		},
	},
}
