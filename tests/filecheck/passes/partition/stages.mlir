// RUN: lamina-opt %s -p 'partition-match{backends=c}' | filecheck %s --check-prefix=MATCH
// RUN: lamina-opt %s -p 'partition-match{backends=c},partition-merge' | lamina-opt | filecheck %s --check-prefix=MERGE
// RUN: lamina-opt %s -p 'partition-match{backends=c},partition-merge,partition-outline' | filecheck %s --check-prefix=OUTLINE
// RUN: lamina-opt %s -p 'partition-match{backends=c},partition-merge,partition-outline,partition-generate' | filecheck %s --check-prefix=GENERATE

// MATCH: graph.func @composite0{{.*}}backend = "c", composite = "any"
// MATCH-NEXT: graph.apply "add"
// MATCH: graph.func @main
// MATCH-NOT: graph.apply

// The stage in the middle is no operator, so it stays, and keeps the last call apart.
// MERGE: graph.func @main
// MERGE: graph.call {{.*}} {region = 0 : i64}
// MERGE-NEXT: graph.call {{.*}} {region = 0 : i64}
// MERGE: graph.call {{.*}} {region = 1 : i64}

// OUTLINE: graph.func @c_region0[N]({{.*}}) attributes {backend = "c", private}
// OUTLINE: graph.func @main
// OUTLINE-NEXT: graph.call @c_region0[N](%x)
// OUTLINE: graph.call @c_region1

// GENERATE: lamina.offload = {{.*}}int c_region0(int64_t N, const float *in0, float *out0, void *workspace)
// GENERATE-NOT: graph.func @composite
// GENERATE: device.function @c_region0[N]
graph.func @main(%x: !graph.tensor<f32[N]>) {
  %a = graph.apply "negative"(%x) : !graph.tensor<f32[N]>
  %b = graph.apply "exp"(%a) : !graph.tensor<f32[N]>
  %c = graph.compute [#i] : !graph.tensor<f32[N]> {
    %v = loop.load %b[#i] : f32
    loop.yield %v : f32
  }
  %d = graph.apply "add"(%b, %c) : !graph.tensor<f32[N]>
  graph.return %d
}
