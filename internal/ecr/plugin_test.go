package ecr

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
)

const private = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"

// fakeAWS issues tokens whose password names the key, region and service that signed the request.
func fakeAWS(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") == "AssumeRoleWithWebIdentity" {
			if role := r.FormValue("RoleArn"); strings.HasSuffix(role, "/denied") {
				w.WriteHeader(http.StatusForbidden)
				fmt.Fprintf(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>bad\ntoken %s</Message></Error></ErrorResponse>", r.FormValue("WebIdentityToken"))
			} else {
				fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
<SessionToken>t</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, role[strings.Index(role, "/")+1:])
			}
			return
		}
		scope := strings.Split(strings.SplitN(r.Header.Get("Authorization"), "=", 2)[1], "/")
		data := fmt.Sprintf(`{"authorizationToken":%q,"expiresAt":%d}`,
			base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "AWS:%s:%s:%s", scope[0], scope[2], scope[3])), time.Now().Add(12*time.Hour+30*time.Minute).Unix())
		if scope[3] == "ecr" {
			data = "[" + data + "]"
		}
		fmt.Fprintf(w, `{"authorizationData":%s}`, data)
	}))
	t.Cleanup(server.Close)
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_ACCESS_KEY_ID": "node", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "us-west-2",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
}

func requestFor(image, more string) string {
	return fmt.Sprintf(`{"apiVersion":"credentialprovider.kubelet.k8s.io/v1","kind":"CredentialProviderRequest","image":%q%s}`, image, more)
}

func asRole(name string) string {
	return `,"serviceAccountToken":"pod-secret","serviceAccountAnnotations":{"` + roleAnnotation + `":"arn:aws:iam::123456789012:role/` + name + `"}`
}

func TestCredentials(t *testing.T) {
	fakeAWS(t)
	for name, c := range map[string]struct{ host, more, envRole, want string }{
		"the region comes from the host":   {host: private, want: "node:eu-west-1:ecr"},
		"FIPS":                             {host: "123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com", want: "node:us-gov-west-1:ecr"},
		"dual-stack in China":              {host: "123456789012.dkr-ecr.cn-north-1.on.amazonwebservices.com.cn", want: "node:cn-north-1:ecr"},
		"an isolated partition":            {host: "123456789012.dkr.ecr.us-iso-east-1.c2s.ic.gov", want: "node:us-iso-east-1:ecr"},
		"public":                           {host: "public.ecr.aws", want: "node:us-east-1:ecr-public"},
		"a service account's role":         {host: private, more: asRole("pod"), envRole: "default", want: "pod:eu-west-1:ecr"},
		"the default role":                 {host: private, more: `,"serviceAccountToken":"t"`, envRole: "default", want: "default:eu-west-1:ecr"},
		"a token with no role":             {host: private, more: `,"serviceAccountToken":"t"`, want: "node:eu-west-1:ecr"},
		"a static pod has no token to use": {host: private, envRole: "default", want: "node:eu-west-1:ecr"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.envRole != "" {
				t.Setenv("AWS_ECR_ROLE_ARN", "arn:aws:iam::123456789012:role/"+c.envRole)
			}
			var out strings.Builder
			if err := Serve(t.Context(), strings.NewReader(requestFor(c.host+"/team/app:1", c.more)), &out); err != nil {
				t.Fatal(err)
			}
			var got response
			if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got.Auth[c.host] != (login{"AWS", c.want}) ||
				got.Kind != "CredentialProviderResponse" || got.CacheKeyType != "Registry" || !strings.HasPrefix(got.CacheDuration, "6h") {
				t.Errorf("%s, %v", out.String(), err)
			}
		})
	}
}

func TestAFailureIsOneLineWithNoSecret(t *testing.T) {
	fakeAWS(t)
	for input, want := range map[string]string{
		"":                                         "not a CredentialProviderRequest",
		`{"apiVersion":"v1"}`:                      `apiVersion "v1"`,
		requestFor("", ""):                         "no image",
		requestFor(private, "") + "{}":             "not a CredentialProviderRequest",
		requestFor("example.com/a", ""):            "not an ECR registry",
		requestFor("u:pod-secret@h", ""):           "not an ECR registry",
		requestFor(private+".example.com/a", ""):   "not an ECR registry",
		requestFor("example.com/"+private, ""):     "not an ECR registry",
		requestFor(private+":8443/a", ""):          "not an ECR registry",
		requestFor(private+"/a", asRole("denied")): "AccessDenied",
	} {
		var out strings.Builder
		err := Serve(t.Context(), strings.NewReader(input), &out)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "pod-secret") || out.Len() > 0 {
			t.Errorf("%s: got %v and %q, want %q", input, err, out.String(), want)
		}
	}
}

func TestTheAPIEndpointIsOfTheRegistrysKind(t *testing.T) {
	for host, want := range map[string][2]bool{
		private: {false, false},
		"123456789012.dkr.ecr-fips.us-east-1.amazonaws.com": {true, false},
		"123456789012.dkr-ecr.us-east-1.on.aws":             {false, true},
		"123456789012.dkr-ecr-fips.us-east-1.on.aws":        {true, true},
	} {
		r, err := registryOf(host + "/a")
		var o ecr.Options
		r.privateEndpoint(&o)
		if got := [2]bool{o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled, o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled}; err != nil || got != want {
			t.Errorf("%s: FIPS and dual-stack are %v, %v", host, got, err)
		}
	}
}

func TestCacheDuration(t *testing.T) {
	now := time.Now()
	for want, expires := range map[string]*time.Time{"6h0m0s": new(now.Add(12 * time.Hour)), "0s": nil, "": new(now.Add(-time.Second))} {
		if got := cacheDuration(expires, now); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzOnlyECRGetsAToken(f *testing.F) {
	f.Add(requestFor(private+"/a", ""))
	f.Add(requestFor("public.ecr.aws.example.com/a", ""))
	f.Fuzz(func(t *testing.T, input string) {
		req, _ := readRequest(strings.NewReader(input))
		if r, err := registryOf(req.Image); err == nil && (r.region == "" || strings.ContainsAny(r.host, "/@ \n") || strings.HasSuffix(r.host, "example.com")) {
			t.Errorf("%q gives %+v", req.Image, r)
		}
	})
}
