# Actions with features of their own, from a stock that changes. The test rows offer only unseen items.
name: catalogue
kind: offline
seed: 0
repeats: 3
log_sizes: [1000, 5000, 30000]
datasets: [syncatalogue]
algorithms:
  - auto
  - {name: bilinear, id: no-products, products: none}
