# Fits the models in this folder with mirt and writes their reference values. Usage: Rscript generate.R [NAME ...]
suppressMessages(library(mirt))
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
options(warn = 1)

bfi <- read.csv("../../../examples/bfi.csv")
neurotic <- bfi[paste0("N", 1:5)]
delinquency <- read.csv("../../../examples/delinquency.csv")[c(paste0("DS", c(1:3, 8:9)), paste0("FV", 1:5))]
tight <- list(TOL = 1e-7, SE = TRUE, verbose = FALSE, technical = list(NCYCLES = 20000))
fine <- c(tight, quadpts = 121)
fine$technical$theta_lim <- c(-8, 8)

# Keeps the free parameters. `cumulative` items have intercepts that are minus the running sum of the thresholds.
item_parameters <- function(coefs, item, factors, cumulative) {
  est <- coefs["par", ]
  se <- coefs["SE", ]
  keys <- names(est)
  free <- !is.na(se)
  slope <- free & grepl("^a[0-9]", keys)
  score <- free & startsWith(keys, "ak")
  step <- free & startsWith(keys, "d")
  thresholds <- if (cumulative) -diff(c(0, est[step])) else -est[step]
  list(
    name = c(paste0(factors[as.integer(substring(keys[slope], 2))], "=~", item),
             sprintf("%s|s%d", item, seq_len(sum(score))), sprintf("%s|t%d", item, seq_len(sum(step)))),
    est = unname(c(est[slope], est[score], thresholds)), se = unname(c(se[slope], se[score], se[step])),
    later_step = c(rep(FALSE, sum(slope | score)), cumulative & seq_len(sum(step)) > 1)
  )
}

parameters <- function(coefs, factors, cumulative = FALSE, suffix = "") {
  unlist(lapply(setdiff(names(coefs), "GroupPars"), function(item) {
    p <- item_parameters(coefs[[item]], item, factors, cumulative)
    # mirt reports no standard error for a difference of two intercepts.
    values <- Map(function(est, se, derived) if (derived) list(est = est) else list(est = est, se = se), p$est, p$se, p$later_step)
    setNames(values, paste0(p$name, suffix))
  }), recursive = FALSE)
}

describe <- function(fit, values) {
  stopifnot(extract.mirt(fit, "converged"), extract.mirt(fit, "secondordertest"))
  list(source = paste("mirt", packageVersion("mirt")),
       loglik = structure(sprintf("%.5f", extract.mirt(fit, "logLik")), class = "json"),
       n_parameters = extract.mirt(fit, "nest"), parameters = values)
}

one_factor <- function(itemtype) {
  fit <- do.call(mirt, c(list(neurotic, 1, itemtype = itemtype), fine))
  describe(fit, parameters(coef(fit, printSE = TRUE), "neurotic", cumulative = TRUE))
}

bifactor <- function(data, membership, specific) {
  fit <- do.call(bfactor, c(list(data, membership, quadpts = 41), tight))
  describe(fit, parameters(coef(fit, printSE = TRUE), c("general", specific)))
}

cases <- list(
  gpcm = function() one_factor("gpcm"),
  nominal = function() one_factor("nominal"),
  graded_groups = function() {
    fit <- do.call(multipleGroup, c(list(neurotic, 1, group = factor(bfi$female), itemtype = "graded",
                                         invariance = c("slopes", "intercepts", "free_means", "free_var")), fine))
    coefs <- coef(fit, printSE = TRUE)
    moment <- function(j) list(est = coefs[["1"]]$GroupPars["par", j], se = coefs[["1"]]$GroupPars["SE", j])
    describe(fit, c(parameters(coefs[["0"]], "neurotic", suffix = "[0]"), parameters(coefs[["0"]], "neurotic", suffix = "[1]"),
                    list(`neurotic~1[1]` = moment(1), `neurotic~~neurotic[1]` = moment(2))))
  },
  bifactor = function() bifactor(delinquency, rep(c(NA, 1), each = 5), "violent"),
  bifactor_three = function() bifactor(read.csv("../data/bifactor.csv"), rep(1:3, each = 4), c("first", "second", "third"))
)

chosen <- commandArgs(trailingOnly = TRUE)
for (name in if (length(chosen)) chosen else names(cases)) {
  message(name)
  json <- jsonlite::toJSON(cases[[name]](), auto_unbox = TRUE, digits = I(7), json_verbatim = TRUE)
  writeLines(json, paste0(name, ".json"))
}
