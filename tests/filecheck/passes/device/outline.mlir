// RUN: lamina-opt %s -p device-outline | filecheck %s

// CHECK: device.kernel @task0[N]([[X:%.*]]: !loop.buffer<i64[N]>) grid [#i < N] thread [#thread] grain
// CHECK: loop.store {{.*}}, [[X]][#i]
// CHECK: loop.func @main
// CHECK-NEXT: device.launch @task0[N](%x)
loop.func @main(%x: !loop.buffer<i64[N]>) {
  loop.for parallel [#i < N] {
    %i = loop.index #i : i64
    loop.store %i, %x[#i]
  }
}
